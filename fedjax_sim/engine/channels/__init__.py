"""What happens to messages on their way: clipping, noise and compression, with the state that each end keeps."""
