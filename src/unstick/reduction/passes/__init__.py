"""Each pass lists the steps that would make a file smaller. None of them compiles anything."""
