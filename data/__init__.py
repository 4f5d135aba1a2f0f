"""Reading caption files and images, and turning them into examples with their splits."""
