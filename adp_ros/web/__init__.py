"""Our two HTTP servers, and the access rules that they share."""
