"""Assets, and the handles by which a language model knows them."""
