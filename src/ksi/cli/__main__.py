from ksi.cli import main

raise SystemExit(main())
