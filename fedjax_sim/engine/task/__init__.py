"""What is learnt and how it is scored. Only these files tell classification from regression."""
