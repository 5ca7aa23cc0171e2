from support.plugin_rig import own_registries  # noqa: F401
