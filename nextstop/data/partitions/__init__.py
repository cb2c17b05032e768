"""A city as partitions of whole users, and the stages that are plain functions of one."""
