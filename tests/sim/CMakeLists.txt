verbline_test(sim SOURCES sim_test.cpp DEPENDS verbline_sim)
verbline_script_test(sim_command command_test.sh)
