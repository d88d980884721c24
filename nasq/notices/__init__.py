"""Notices: messages that tell people, by mail, chat or webhook, what has happened to a job."""
