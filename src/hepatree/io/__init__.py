"""Files and data set layouts."""
