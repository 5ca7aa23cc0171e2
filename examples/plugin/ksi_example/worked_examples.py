"""A strategy: no forums and no distiller, only what worked."""

from ksi.orchestrator.strategy import RetryStrategy


class WorkedExamples(RetryStrategy):
    def distill(self, ctx):
        for trace in ctx.fresh_traces:
            if ctx.config.is_solved(trace.native_score) and trace.model_output:
                ctx.knowledge.add_lesson(f"This reply solved another task: {trace.model_output}")
