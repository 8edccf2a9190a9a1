"""Who runs the stages: this process, helper processes, or Ray. They know nothing of speech."""
