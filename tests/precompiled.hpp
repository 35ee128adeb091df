// What nearly every test includes, and half of its compile time. Tests still include what they use.
#pragma once

#include <gtest/gtest.h>
#include <infiniband/verbs.h>

#include "base/precompiled.hpp"
