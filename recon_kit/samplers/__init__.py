"""Proposals, MCMC, evidence, checks and the posterior. The only importer of emcee."""
