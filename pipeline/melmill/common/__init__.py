"""What every layer uses: the cut's JSON, files and stores, Arrow tables, and the exceptions."""
