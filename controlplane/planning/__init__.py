"""Pure planning: a state and a job go in, a plan or a rejection comes out, and the state is as it was."""
