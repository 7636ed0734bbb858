"""What several commands show: tables, logs, and frames with their dropped tokens."""
