"""The verbs, one module each. `import unstick` offers them all."""
