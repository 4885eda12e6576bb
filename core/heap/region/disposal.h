#pragma once

#include "heap/region/region.h"
