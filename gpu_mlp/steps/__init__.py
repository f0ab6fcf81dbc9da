"""What solvers are built from: damped steps, evidence, line probes and batches."""
