"""The audit of a *kernel*: a user's code for an elementwise activation, and for its slope."""
