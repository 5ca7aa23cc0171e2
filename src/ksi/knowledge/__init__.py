"""Forums, distillation, and the choice of lessons for a task."""
