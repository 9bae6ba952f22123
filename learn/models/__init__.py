"""Networks, and the model that puts one in physical or self-similar variables."""
