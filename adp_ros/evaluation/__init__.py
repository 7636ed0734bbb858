"""Success in our simulator, on LIBERO and in trials on an arm."""
