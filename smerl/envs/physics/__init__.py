"""Reading and editing MuJoCo models: bodies, motors and the floor."""
