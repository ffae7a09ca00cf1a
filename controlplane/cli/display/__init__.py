"""The API's answers, written for people."""
