"""What the command line and `rankmedic.run` share: a request is carried out, with or without Prefect."""
