"""A published dataset, in the forms that training code takes."""
