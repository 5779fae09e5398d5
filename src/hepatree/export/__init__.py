"""A result in the forms that viewers and printers take."""
