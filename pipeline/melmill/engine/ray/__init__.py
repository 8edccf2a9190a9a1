"""The only part that imports Ray. It is imported when there is work for Ray, as that takes seconds."""
