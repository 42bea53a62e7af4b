# Requires the objects of format/: also link octavo_format or octavo.
add_library(octavo_reference STATIC attention.cpp interpreter.cpp operators.cpp)
octavo_configure(octavo_reference)
