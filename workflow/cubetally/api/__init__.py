"""The functions of `import cubetally`."""
