"""The same work as hepatree's, written plainly on the usual libraries."""
