"""The actor, the discriminator and users' own modules, and how observations are laid out for them."""
