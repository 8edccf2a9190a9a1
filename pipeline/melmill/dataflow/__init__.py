"""The only part that knows Ray. It is imported when there is work to hand out, as that takes seconds."""
