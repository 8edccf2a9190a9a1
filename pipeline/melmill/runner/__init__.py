"""`melmill run`. `pipeline.py` calls the four stages in order, and the other modules guard and
report the run.
"""
