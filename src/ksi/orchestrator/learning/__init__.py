"""What happens between one generation's attempts and the next's."""
