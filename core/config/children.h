#pragma once

#include "config/options.h"
