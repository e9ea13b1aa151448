"""The steps around a variant: preparing the job, and its groups, hierarchy, bounds and warnings."""
