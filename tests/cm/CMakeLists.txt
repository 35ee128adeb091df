verbline_test(cm SOURCES faults_test.cpp manager_test.cpp message_test.cpp ports_test.cpp
  DEPENDS verbline_cm LABELS core)
