"""Pure planning: a view and a job go in, a plan or a rejection comes out, and the view is as it was."""
