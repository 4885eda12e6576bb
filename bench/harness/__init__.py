"""The benchmark harness. bench/run and bench/entropy are its commands."""
