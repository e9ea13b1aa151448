"""Runtime support for every process: settings, logging, memory budgets and subprocesses."""
