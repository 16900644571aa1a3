"""Training policies online: the trainer, the SAC learner, the replay memory and the robots that fill it."""
