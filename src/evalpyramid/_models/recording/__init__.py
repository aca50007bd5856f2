"""Model calls, seen at the HTTP clients or at the relay: recorded, made to fail, or played back."""
