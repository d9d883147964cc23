from support.browsing import browser as browser
from support.browsing import visit as visit
