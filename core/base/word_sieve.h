#pragma once

#include "base/vector.h"
