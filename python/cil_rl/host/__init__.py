"""Runs Gymnasium environments in a child process of `cil`.

The binary carries this source and loads it under the name `cil_host`, so all imports within it are relative.
"""
