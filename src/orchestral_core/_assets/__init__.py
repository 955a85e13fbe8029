"""Assets, and the handles that a language model uses to refer to them."""
