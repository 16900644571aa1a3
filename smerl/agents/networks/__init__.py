"""The actor and the discriminator, and how observations are laid out for them."""
