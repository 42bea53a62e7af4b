octavo_add_test(ops SOURCES convolution_test.cpp epilogue_pattern_test.cpp epilogue_test.cpp reductions_test.cpp
                LIBRARIES octavo_ops)
