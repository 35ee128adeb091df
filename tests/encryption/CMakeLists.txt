verbline_test(encryption SOURCES encryption_test.cpp DEPENDS verbline_link LABELS core)
verbline_script_test(encrypted_programs programs_test.sh)
