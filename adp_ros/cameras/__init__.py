"""Where frames come from, and whether they keep coming."""
