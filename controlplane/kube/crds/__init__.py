"""The CustomResourceDefinitions of the dialects that Rouse reads, for clusters that do not have them yet."""
